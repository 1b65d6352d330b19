FROM python:3.12-slim
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --disable-pip-version-check -r requirements.txt
ENV PYTHONUNBUFFERED=1
USER 65534
CMD ["python", "app.py"]
COPY app.py .
