# PostgreSQL in place of SQLite.
services:
  antiphon: &server
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      ANTIPHON_STORE__URL: postgresql://antiphon@postgres/antiphon
      PGPASSWORD: &password ${POSTGRES_PASSWORD:?choose one, such as the output of openssl rand -hex 24}
  antiphon-gpu: *server

  postgres:
    image: postgres:17.6-bookworm
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: antiphon
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=antiphon]
      interval: 5s
      start_period: 1m

volumes:
  postgres:
