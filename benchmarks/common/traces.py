"""The public request traces, which are not part of the project."""

from dataclasses import dataclass
from pathlib import Path

from .process import BUILD, Spoiled

USUAL_FOLDER = BUILD.parents[1] / "shared" / "data" / "traces"


@dataclass(frozen=True)
class Trace:
    names: tuple[str, ...]  # any of which will do
    source: str
    credit: str

    def path_in(self, folder: Path) -> str:
        for name in self.names:
            if (folder / name).is_file():
                return str((folder / name).resolve())
        raise Spoiled(
            f"{folder} has no {self.names[0]}. Download it from {self.source}, "
            "and name its folder with --traces"
        )


AZURE_SOURCE = "https://github.com/Azure/AzurePublicDataset (in data/)"
AZURE_CREDIT = (
    "Azure LLM inference trace 2023, by Microsoft Azure (CC BY 4.0; Patel et al., Splitwise, "
    "ISCA 2024)"
)
CONVERSATION = Trace(("AzureLLMInferenceTrace_conv.csv",), AZURE_SOURCE, AZURE_CREDIT)
CODE = Trace(("AzureLLMInferenceTrace_code.csv",), AZURE_SOURCE, AZURE_CREDIT)
MOONCAKE = Trace(
    ("conversation_trace.jsonl", "mooncake_conversation_first30min.jsonl"),
    "https://github.com/kvcache-ai/Mooncake (in FAST25-release/traces/)",
    "Mooncake conversation trace (Apache 2.0; Qin et al., Mooncake, FAST 2025)",
)
