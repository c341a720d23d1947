version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go: {package: ledger, out: ., sql_package: pgx/v5}
