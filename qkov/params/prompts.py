from pydantic import RootModel, field_validator

from qkov.params.values import Section, Text

MOST_PROMPTS = 200


class Prompt(Section):
    text: Text
    answer: Text
    contrast: Text | None = None
    versus: Text | None = None


class PromptsParams(RootModel[dict[Text, Prompt]]):
    @field_validator("root")
    @classmethod
    def _by_name(cls, prompts: dict[str, Prompt]) -> dict[str, Prompt]:
        """Sorted, because DVC sees no change when a mapping is reordered."""
        if len(prompts) > MOST_PROMPTS:
            raise ValueError(f"has {len(prompts)} prompts, but the limit is {MOST_PROMPTS}.")
        return dict(sorted(prompts.items()))
