"""sentence-transformers/all-MiniLM-L6-v2, in its ONNX copy, as an embeddings upstream's script."""

from functools import lru_cache
from pathlib import Path

import numpy
import onnxruntime
from harness.dialects import usage_of
from harness.upstream import whole
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CACHE = Path(__file__).resolve().parents[2] / ".cache" / "huggingface"


class Embedder:
    def __init__(self):
        model, tokenizer = [
            hf_hub_download(REPOSITORY, name, cache_dir=CACHE)
            for name in ("onnx/model.onnx", "tokenizer.json")
        ]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options)
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self.vector = lru_cache(1000)(self._embed)

    def _embed(self, text):
        """The mean over the text's tokens, at length 1."""
        ids = numpy.array([[each for each in self._tokenizer.encode(text).ids if each]])  # 0 pads
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / numpy.linalg.norm(mean)

    def script(self, request):
        data = [{"index": 0, "embedding": self.vector(request.json["input"]).tolist()}]
        return whole({"object": "list", "data": data, "usage": usage_of("embeddings")})
