"""Brings one file over the network. A transfer that breaks goes on where it stopped, now or in a later fetch."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import urlsplit

import gdown
import requests
from gdown.exceptions import DownloadError, FileURLRetrievalError
from rich.filesize import decimal

from hamo.core.errors import InputError
from hamo.sweep.fetch.items import Download, FetchError

ATTEMPTS = 10
TIMEOUT_S = (15, 120)  # to connect, and between bytes
DRIVE = "drive.google.com"

Advance = Callable[[int, int | None], None]
Meter = Callable[[str], AbstractContextManager[Advance]]


def size_limit(download: Download) -> int:
    """Leaves room for a copy that was saved again with indentation."""
    return 4 * download.size + 10_000_000 if download.size else 1_000_000_000


def host(address: str) -> str:
    """Names an address in messages, without the password that a mirror's may hold."""
    return urlsplit(address).netloc.rpartition("@")[2]


class Network:
    """With a mirror, no other address is asked."""

    def __init__(self, mirror: str | None, meter: Meter) -> None:
        if mirror and not _is_web_address(mirror):
            raise InputError("--mirror (or HAMO_MIRROR) must be an address that starts with http:// or https://.")
        self._mirror = mirror
        self._meter = meter
        self._silent: set[str] = set()

    def addresses(self, download: Download) -> Iterator[str]:
        yield from [f"{self._mirror.rstrip('/')}/{download.name}"] if self._mirror else download.addresses

    def get(self, download: Download, address: str, folder: Path) -> Path:
        """The whole file, in `folder`, which holds nothing else."""
        if (file := folder / download.name).exists():
            return file
        # Behind a firewall that drops packets, every file would wait out the same timeout.
        if host(address) in self._silent:
            raise FetchError("cannot be reached")
        with self._meter(download.name) as advance:
            for _ in range(ATTEMPTS):
                folder.mkdir(parents=True, exist_ok=True)
                before = _held(folder)
                try:
                    return _transfer(download, address, folder, advance)
                except requests.HTTPError as error:
                    raise FetchError(f"answered {getattr(error.response, 'status_code', 'with an error')}") from None
                except FileURLRetrievalError:
                    raise FetchError("does not offer the file, or its quota is used up") from None
                except requests.exceptions.SSLError:
                    raise FetchError("has no certificate that this machine trusts (see REQUESTS_CA_BUNDLE)") from None
                except (DownloadError, requests.RequestException) as error:
                    if "byte range" in str(error):  # this server cannot resume
                        shutil.rmtree(folder)
                    elif _held(folder) == before:
                        if isinstance(error, requests.ConnectTimeout):
                            self._silent.add(host(address))
                        kept = f"broke off after {decimal(before)}, which are kept for the next fetch"
                        raise FetchError(kept if before else "cannot be reached") from None
        raise FetchError(f"broke off {ATTEMPTS} times")


def _transfer(download: Download, address: str, folder: Path, advance: Advance) -> Path:
    room = shutil.disk_usage(folder).free + _held(folder)

    def watch(done: int, total: int | None) -> None:
        if max(done, total or 0) > size_limit(download):
            shutil.rmtree(folder, ignore_errors=True)
            raise FetchError(f"sends more than {decimal(size_limit(download))}, far more than this file holds")
        if total and total > room:
            raise FetchError(f"sends {decimal(total)}, but the disk has room for {decimal(room)}")
        advance(done, total)

    file = folder / download.name
    # Drive wants gdown's browser name. To a browser, some mirrors show a page in place of the file.
    agent = None if host(address) == DRIVE else "hamo"
    gdown.download(
        address,
        str(file),
        quiet=True,
        resume=True,
        use_cookies=False,
        user_agent=agent,
        timeout=TIMEOUT_S,
        progress=watch,
    )
    return file


def _held(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
