FROM postgres:17
COPY schema.sql /migrations/
USER postgres
CMD ["psql", "--set=ON_ERROR_STOP=1", "--file=/migrations/schema.sql"]
