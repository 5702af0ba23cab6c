# Lets a second server's workers reach Postgres and Redis. Neither connection is encrypted, and
# published ports bypass the host's firewall rules: PRIVATE_ADDRESS must be on a private network.
services:
  postgres:
    ports: ["${PRIVATE_ADDRESS:?set it to the private address of this server}:5432:5432"]
  redis:
    ports: ["${PRIVATE_ADDRESS:?set it to the private address of this server}:6379:6379"]
