FROM python:3.12-slim
WORKDIR /app
ENV PYTHONUNBUFFERED=1
USER 65534
CMD ["python", "words.py"]
COPY words.py .
