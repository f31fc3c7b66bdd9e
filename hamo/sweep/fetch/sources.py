"""Every address and pin. docs/data.md says where each was taken from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hamo.envs.alfworld.games import ROOT
from hamo.envs.folders import data_home, environment_folder
from hamo.envs.webshop.tagger import MODEL
from hamo.sweep.fetch import contents, unpack
from hamo.sweep.fetch.items import Download, Item

ALFWORLD = "https://github.com/alfworld/alfworld/releases/download"
ETO = "https://raw.githubusercontent.com/Yifan-Song793/ETO/a2fc5da38f8d00cfaf3f9b6370d586eebaf72904/eval_agent/data"
DATASETS = "https://huggingface.co/datasets"
ETO_TRAJECTORIES = f"{DATASETS}/agent-eto/eto-sft-trajectory/resolve/a8f745ef799a5201d2288b9c2a47e40a0ff70a4c/data"
OASST = f"{DATASETS}/OpenAssistant/oasst1/resolve/fdf72ae0827c1cda404aff25b6603abec9e3399b"
SPACY = "https://github.com/explosion/spacy-models/releases/download/en_core_web_sm-3.8.0"
# WebShop's own Drive links are often reported dead. These copies are held to the same digests.
WEBSHOP_COPIES = (
    f"{DATASETS}/YWZBrandon/webshop-data/resolve/ce990fff5aee388db2706f07820c578ab68e0453",
    f"{DATASETS}/HongbangYuan/webshop/resolve/0129d4a81dbdb827e76afd20a1e2c38b61098613",
)

SHA256 = {
    "json_2.1.2_tw-pddl.zip": "eea90499df27b9cb3147d1d1927264146d38194b575e25f70a82875545742dcb",
    "json_2.1.1_json.zip": "25171f16e20ad7b048c47275c45b0babf3aa1cbab29cec97387922350a9844bc",
    "items_shuffle_1000.json": "30a4765c3a327af72d9a9a95a6b2486d516f0fa1d3ecd83681901ce82a21b269",
    "items_ins_v2_1000.json": "f88a36314a397b53b3d9c3fa5878e5f7b26d35019a51ec83fbedeca61a948f6f",
    "items_human_ins.json": "cf78667548a71786e1d9049c24b802e48e1084ad4bb021cae56ce1f6d96954a3",
    "items_ins_v2.json": "1d36af476bdb8f82a5da62bd8acdabe54cd8de2fa84010d37da5c4890feb447e",
    "items_shuffle.json": "2ef591d65df3af89e972ab72468eb82cbf124d876552d9f3678667edd620a6c8",
    "en_core_web_sm-3.8.0-py3-none-any.whl": "1932429db727d4bff3deed6b34cfc05df17794f4a52eeb26cf8928f7c1a0fb85",
    "eto_sciworld_sft.json": "7079f08068ec4c526628857695231b97939472e697c3a87b4f75f682829f0ee5",
    "eto_alfworld_sft.json": "9bc9720466cdbae9da26f60ab61ccdd34ae2d1e8c9f1b2ca5a1acb6606f66972",
    "eto_webshop_sft.json": "3fd1ff38f28dccaf4448cc5fa8609f2a3d3100bed303d66b6d748cff5a49601b",
    "2023-04-12_oasst_ready.trees.jsonl.gz": "2a9a8fd343e9b28e04a895a669d3253f82d93e9c174d440199ae19d5fafbdff7",
}

Inspect = Callable[[Path], str | None]


def published() -> dict[str, Item]:
    """Every item by its name, in the folders that the variables name now."""
    products, attributes = partial(contents.listing, _is_product), partial(contents.mapping, _is(dict))
    instructions = partial(contents.mapping, _is(list))
    pairs, positions = partial(contents.listing, _is_pair), partial(contents.listing, _is(int))
    items = [
        _games(),
        _shop("items_shuffle_1000.json", "1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib", 4_467_013, partial(products, 1000)),
        _shop("items_ins_v2_1000.json", "1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu", 147_099, partial(attributes, 1000)),
        _shop("items_human_ins.json", "14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O", 5_137_548, partial(instructions, 10_136)),
        _shop("items_ins_v2.json", "1s2j6NgHljiZzQNL3veZaAiyW_qDEgBNi", 186_295_270, partial(attributes, None)),
        _shop("items_shuffle.json", "1A2whVgOO0euk5O13n2iYDM0bQRkkRduB", 5_479_720_229, partial(products, None)),
        _tagger(),
        _list("sciworld", "train_indices.json", 97_000, partial(pairs, 1483)),
        _list("sciworld", "dev_indices.json", 13_000, partial(pairs, 194)),
        _list("sciworld", "test_indices.json", 15_000, partial(pairs, 211)),
        _list("webshop", "train_indices.json", 11_000, partial(positions, 1824)),
        _list("webshop", "test_indices_500.json", 3100, partial(positions, 500)),
        _trajectories("sciworld", 1483),
        _trajectories("alfworld", 3119),
        _trajectories("webshop", 1824),
        _chat(),
    ]
    return {item.path.name: item for item in items}


def _download(name: str, size: int | None, *addresses: str) -> Download:
    return Download(name, addresses, size, SHA256.get(name))


def _released(base: str, name: str, size: int | None) -> Download:
    return _download(name, size, f"{base}/{name}")


def _games() -> Item:
    texts = _released(f"{ALFWORLD}/0.4.0", "json_2.1.2_tw-pddl.zip", 36_493_542)
    tasks = _released(f"{ALFWORLD}/0.2.2", "json_2.1.1_json.zip", 72_018_818)
    return Item(environment_folder("alfworld") / ROOT, (texts, tasks), contents.games, unpack.games)


def _shop(name: str, drive_id: str, size: int, inspect: Inspect) -> Item:
    addresses = [f"https://drive.google.com/uc?id={drive_id}", *(f"{copy}/{name}" for copy in WEBSHOP_COPIES)]
    return Item(environment_folder("webshop") / name, (_download(name, size, *addresses),), inspect)


def _tagger() -> Item:
    wheel = _released(SPACY, "en_core_web_sm-3.8.0-py3-none-any.whl", 12_800_000)
    build = partial(unpack.wheel, f"{MODEL}/{MODEL}-3.8.0")
    return Item(environment_folder("webshop") / MODEL, (wheel,), partial(contents.pipeline, "3.8.0"), build)


def _list(task: str, file: str, size: int, inspect: Inspect) -> Item:
    name = f"eto_{task}_{file}"
    return Item(data_home() / "splits" / name, (_download(name, size, f"{ETO}/{task}/{file}"),), inspect)


def _trajectories(task: str, count: int) -> Item:
    download = _download(f"eto_{task}_sft.json", None, f"{ETO_TRAJECTORIES}/{task}_sft.json")
    return Item(data_home() / "trajectories" / download.name, (download,), partial(contents.conversations, count))


def _chat() -> Item:
    trees = _released(OASST, "2023-04-12_oasst_ready.trees.jsonl.gz", 34_145_252)
    path = data_home() / "trajectories" / "general_chat.jsonl"
    return Item(path, (trees,), partial(contents.conversations, None), unpack.conversations)


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: type(value) is kind


def _is_product(value: Any) -> bool:
    return isinstance(value, dict) and "asin" in value


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [str, int]
