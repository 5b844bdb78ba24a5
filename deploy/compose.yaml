# Beside this file: config.yaml with `Daemon: {host: 0.0.0.0}`, and a folder tokens/ of HTCondor
# tokens that user id 10001 owns.
services:
  tardis-condor:
    build: ..
    image: tardis-condor
    restart: unless-stopped
    ports: ["127.0.0.1:8618:8618"]
    volumes:
      - ./config.yaml:/etc/tardis-condor/config.yaml:ro
      - ./tokens:/etc/tardis-condor/tokens:ro
      - state:/var/lib/tardis-condor
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:
