FROM host
COPY durations.py /app/
