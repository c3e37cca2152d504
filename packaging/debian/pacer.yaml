# The configuration of pacer.service. "pacer init -c example.yaml" writes a fuller one, and
# /usr/share/doc/pacer/docs/reference/configuration.md lists every key. Variables come from pacer.env.
listen: 127.0.0.1:4100
data_dir: /var/lib/pacer

# Replace this with your provider or engine, then run "systemctl enable --now pacer".
upstreams:
  local: {url: "http://127.0.0.1:8000/v1"}
  # openai: {url: "https://api.openai.com/v1", api_key: "${OPENAI_API_KEY}"}
