#!/bin/sh
exec httpd -f -v -p 8080 -h /app/pages
