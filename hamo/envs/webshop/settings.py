from dataclasses import dataclass


@dataclass(frozen=True)
class WebShopSettings:
    pass
