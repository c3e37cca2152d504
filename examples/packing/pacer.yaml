# The same requests go to both workflows. Each brings 20 retrieved chunks in pacer.context.
upstreams:
  stand_in:
    url: ${STAND_IN_URL}
models:
  reader:
    price: {input: 2, output: 8}
workflows:
  all_chunks:
    models: [reader]
  packed:
    models: [reader]
    max_input_tokens: 1000
    context: {max_items: 4}
