"""Turns messages into tokens, for training and rollouts alike.

Rendering only ever appends: the tokens of a dialogue start with the tokens of each earlier prompt in it.
A chat template need not work that way (Qwen3's removes earlier, empty think blocks), so the template is
asked once for the text around each message, and that text is reused on every turn.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from hamo.core.errors import InputError
from hamo.core.records import Message, Segment

_SYSTEM, _USER, _REPLY, _NEXT = "⟦system⟧", "⟦user⟧", "⟦reply⟧", "⟦next⟧"


class Renderer:
    """Dialogues are an optional system message, then user and assistant messages in turn. Thinking is off."""

    def __init__(self, tokenizer: Any) -> None:
        unfit = InputError(
            f"model: the chat template of {tokenizer.name_or_path} cannot be rendered turn by turn. "
            "Use a model that takes a system message and ends turns with a special token, such as Qwen3 or SmolLM2."
        )

        def template(*messages: Message) -> str:
            chat = [{"role": message.role, "content": message.content} for message in messages]
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
            try:
                return str(tokenizer.apply_chat_template(chat, **options))
            except TemplateError:
                raise unfit from None

        def markup(text: str) -> list[int]:
            return list(tokenizer.encode(text, add_special_tokens=False))

        # A second tokenizer for content, in which text such as "<|im_end|>" stays text.
        self._text = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._text.encode_special_tokens = True
        self._text.no_truncation()
        self._text.no_padding()

        opening = (Message("system", _SYSTEM), Message("user", _USER))
        first = template(*opening)
        later = template(*opening, Message("assistant", _REPLY), Message("user", _NEXT))
        self._before_system = markup(first.partition(_SYSTEM)[0])
        self._after_system = markup(first.partition(_SYSTEM)[2].partition(_USER)[0])
        self._without_system = markup(template(opening[1]).partition(_USER)[0])
        self._before_reply = markup(first.partition(_USER)[2])
        if not (between := markup(later.partition(_REPLY)[2].partition(_NEXT)[0])):
            raise unfit
        self.end_of_turn, *self._before_user = between
        self.stop = tuple(sorted({self.end_of_turn, tokenizer.eos_token_id, tokenizer.pad_token_id} - {None}))
        if self.prompt(opening) != markup(first) or self.end_of_turn not in tokenizer.added_tokens_decoder:
            raise unfit

    def encode(self, text: str) -> list[int]:
        return list(self._text.encode(text.strip(), add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._text.decode(list(tokens), skip_special_tokens=True)).strip()

    def prompt(self, messages: Sequence[Message]) -> list[int]:
        """The tokens that ask for a reply to a dialogue which ends with a user message."""
        return list(self.segment(messages).tokens)

    def follow_up(self, text: str) -> list[int]:
        """What comes after an assistant's end of turn: a user message and the request for a reply."""
        return [*self._before_user, *self.encode(text), *self._before_reply]

    def segment(self, messages: Sequence[Message]) -> Segment:
        """A whole dialogue. The mask covers the assistant's text and its end of turn."""
        if messages[0].role == "system":
            tokens = [*self._before_system, *self.encode(messages[0].content), *self._after_system]
            messages = messages[1:]
        else:
            tokens = list(self._without_system)
        mask = [False] * len(tokens)
        for position, message in enumerate(messages):
            own = position % 2 == 1
            if message.role != ("assistant" if own else "user"):
                raise ValueError("after the system message, user and assistant must take turns")
            if own:
                piece = [*self.encode(message.content), self.end_of_turn]
            elif position:
                piece = self.follow_up(message.content)
            else:
                piece = [*self.encode(message.content), *self._before_reply]
            tokens += piece
            mask += [own and message.learned] * len(piece)
        return Segment(tuple(tokens), tuple(mask))


@cache
def load_renderer(path: str) -> Renderer:
    # AutoTokenizer would import torch, which costs every process that only renders several seconds.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(path)
    if not tokenizer.chat_template:
        raise InputError(f"model: {path} has no chat template. Use an instruction-tuned model.")
    return Renderer(tokenizer)
