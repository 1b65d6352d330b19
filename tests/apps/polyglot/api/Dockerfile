FROM node:22-slim
WORKDIR /app
COPY server.js ./
COPY src ./lib
CMD ["node", "server.js"]
