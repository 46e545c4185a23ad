"""How many threads are worth starting."""

import math

from trainer.system.cgroups import cpu_quotas
from trainer.system.resources import affinity


def allowed_cores() -> int:
    """The cores that this process may run on, or fewer if its container or job has a quota."""
    return min([len(affinity()), *map(math.ceil, cpu_quotas())])
