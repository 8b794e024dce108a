"""Shipping a large audit log to PostgreSQL, and verifying and proving from it there."""
import json
import time
from collections.abc import Iterator
from pathlib import Path

from .database import ADDRESS, Database
from .figures import Failure, Figure, Scale
from .log import GeneratedLog, timed
from .peers import Hallpass
from .system import HALLPASS, PROXY_CORE, cpu_seconds, run


def join_fleet(peer: Hallpass) -> Path:
    """Starts the server with a log of which the database has nothing, and returns its configuration."""
    command = peer.command()
    config = Path(str(command[-1]))
    config.write_text(json.dumps(json.loads(config.read_text()) | {"store": {"postgres": ADDRESS}}))
    run(HALLPASS, "audit", "setup", "--config", config)
    peer.launch(command, PROXY_CORE)
    return config


def backlog(scale: Scale) -> Iterator[Figure]:
    records = scale.records // 10
    log, database = GeneratedLog(records), Database()
    key = run(HALLPASS, "audit", "key", "--state-dir", log.peer.state).strip()
    config = join_fleet(log.peer)
    start, shipped = time.monotonic(), 0
    while shipped < records:
        if log.peer.process.poll() is not None or time.monotonic() > start + 400:
            raise Failure("the log was not shipped")
        time.sleep(0.2)
        shipped = database.number("SELECT coalesce(sum(shipped), 0) FROM hallpass_audit.logs")
    seconds, node_seconds = time.monotonic() - start, cpu_seconds([log.peer.process.pid])
    size = database.number("SELECT sum(pg_total_relation_size(oid)) FROM pg_class "
                           "WHERE relnamespace = 'hallpass_audit'::regnamespace AND relkind = 'r'")
    # A rate counts only if every record arrived as it was signed.
    verifying, _, _ = timed("audit", "verify", "--fleet", "--config", config, "--key", key)
    proving, _, receipt = timed("audit", "prove", "--fleet", "--config", config, log.decisions[len(log.decisions) // 2])
    Path("receipt").write_text(receipt)
    run(HALLPASS, "receipt", "verify", "receipt", "--key", key)

    yield Figure("shipping", f"Records shipped, of a backlog of {records:,}", shipped / seconds, "a second",
                 at_least=20_000)
    yield Figure("shipping", "The node's processor time for each record", 1e6 * node_seconds / shipped, "µs")
    yield Figure("shipping", "Size of a record in the database, with indexes", size / shipped, "bytes")
    yield Figure("shipping", "Records verified in the database", shipped / verifying, "a second")
    yield Figure("shipping", "A receipt from the database", 1e3 * proving, "ms")
