from widend._native._handle import Handle

class Update:
    def __init__(
        self,
        rows: Handle,
        starts: Handle,
        users: Handle,
        gradient: Handle,
        state: Handle | None,
        learning_rate: float,
        eps: float,
    ) -> None: ...

def multiply_in_registers(rounds: int) -> int: ...
def pool(
    pooled: Handle,
    slots: Handle,
    table: Handle,
    ids: Handle,
    offsets: Handle,
    update: Update | None = None,
) -> None: ...
