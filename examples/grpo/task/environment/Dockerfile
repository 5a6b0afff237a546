FROM host
WORKDIR /app
COPY logs logs
