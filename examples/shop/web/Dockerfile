# The native driver makes this image from the machine's static busybox, so nothing is pulled.
FROM localhost/busybox:1
COPY . /app
CMD ["sh", "/app/serve.sh"]
