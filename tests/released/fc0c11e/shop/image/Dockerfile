FROM 127.0.0.1:15000/library/redis:7
COPY Dockerfile /
