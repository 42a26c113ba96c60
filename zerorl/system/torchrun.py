"""Where `torchrun` has put this process, if it started it."""

import json
import os
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

PLACE = "ZERORL_TORCHRUN"
LONGEST_WAIT = timedelta(days=7)  # The other processes wait while rank 0 evaluates, or takes an SFT stage.


@dataclass(frozen=True)
class Place:
    rank: int
    size: int
    local_rank: int
    host: str
    port: int
    attempt: str

    def store(self) -> Any:
        """The launcher's own key-value store, in which the processes meet. Each restart has its own keys."""
        import torch.distributed as dist

        return dist.PrefixStore(f"zerorl/{self.attempt}", dist.TCPStore(self.host, self.port, timeout=LONGEST_WAIT))


def torchrun_place() -> Place | None:
    """The launcher's variables are moved into one of ours. Seeing them, TRL would wait for ranks that never join it."""
    env = os.environ
    if env.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and "RANK" in env:
        rank, size, local_rank = (int(env.pop(name)) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        address = env.pop("MASTER_ADDR"), int(env.pop("MASTER_PORT"))
        env[PLACE] = json.dumps(asdict(Place(rank, size, local_rank, *address, env["TORCHELASTIC_RESTART_COUNT"])))
        del env["TORCHELASTIC_USE_AGENT_STORE"], env["LOCAL_WORLD_SIZE"]
    return Place(**json.loads(env[PLACE])) if PLACE in env else None
