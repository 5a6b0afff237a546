FROM host
COPY logins.log /app/
