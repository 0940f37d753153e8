scrape_configs:
  - job_name: flamelake
    scrape_interval: 15s
    authorization: { credentials_file: /run/secrets/read_token }
    dns_sd_configs:
      - { names: [receiver, ingester, query, watcher, worker], type: A, port: 4040 }
