"""Which split each game belongs to. Games with the same content never fall on both sides of training."""

from collections import Counter
from typing import Literal

from hamo.core.errors import InputError
from hamo.core.keys import fingerprint
from hamo.core.records import Split
from hamo.envs.alfworld.games import FETCH, SEEN, TRAIN, UNSEEN, Game, Games

Splits = Literal["disjoint", "published"]
TestGames = Literal["both", "seen", "unseen"]

TESTED: dict[TestGames, tuple[str, ...]] = {"both": (SEEN, UNSEEN), "seen": (SEEN,), "unseen": (UNSEEN,)}
DEV_ONE_IN = 20
PUBLISHED = {TRAIN: 3553, SEEN: 140, UNSEEN: 134}  # some copies flag one more training game as solvable
PUBLISHED_TEST_NAMES = "34cbd2c460762ceddefa0a93d7833cb0507fd3225fda5724778cbefa0cb41b15"


class Division:
    def __init__(self, games: Games, splits: Splits, test: TestGames) -> None:
        self._games, self._splits, self._tested = games.by_name.values(), splits, TESTED[test]
        self._test_contents = {game.content for game in self._games if game.folder != TRAIN}

    def side(self, game: Game) -> Split:
        """Seen and unseen games, and their repeats, are kept from training whichever of them are tested."""
        if game.content in self._test_contents:
            return "test"
        return "dev" if self._splits == "disjoint" and int(game.content, 16) % DEV_ONE_IN == 0 else "train"

    def games(self, split: Split) -> list[Game]:
        if split == "dev" and self._splits == "published":
            raise InputError("ALFWorld's published splits have no dev games. Tune with alfworld.splits=disjoint.")
        folders = self._tested if split == "test" else (TRAIN,)
        return [game for game in self._games if game.folder in folders and self.side(game) == split]

    def repeats(self) -> int:
        """How many training games were removed because they repeat a seen or unseen game."""
        return sum(game.folder == TRAIN and self.side(game) == "test" for game in self._games)


def check_published(games: Games) -> None:
    counts = Counter(game.folder for game in games.by_name.values())
    advice = f"{FETCH} To use the games that you have, set alfworld.splits=disjoint."
    if short := [f"{counts[name]} of {count} in {name}" for name, count in PUBLISHED.items() if counts[name] < count]:
        raise InputError(
            f"alfworld.splits=published needs every official game, but {games.root} has only "
            f"{', '.join(short)}. The others are missing or not flagged solvable. {advice}"
        )
    if fingerprint(sorted(g.name for g in games.by_name.values() if g.folder != TRAIN)) != PUBLISHED_TEST_NAMES:
        raise InputError(
            f"alfworld.splits=published: the {counts[SEEN]} seen and {counts[UNSEEN]} unseen games in {games.root} "
            f"are not the official {PUBLISHED[SEEN]} and {PUBLISHED[UNSEEN]}. {advice}"
        )
