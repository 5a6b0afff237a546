FROM host
COPY orders.csv /app/
