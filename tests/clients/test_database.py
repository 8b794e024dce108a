"""A node's way to PostgreSQL: over TLS, and from a service's SQLite store."""
import os

from database import ADDRESS, NOBODY, Database
from lab import PROGRAM, Lab
from network import DOMAIN


class OverTls(Lab):
    def name_database(self, host: str) -> None:
        self.settings = {"store": {"postgres": f"host={host} hostaddr=127.0.0.1 user=hallpass dbname=postgres "
                                               f"sslmode=verify-full sslrootcert={self.authority.root}"}}
        self.configure()

    def test_grants_budgets_and_records_reach_a_database_whose_name_verifies(self) -> None:
        Database(self, tls=True)
        self.name_database("db.other.test")
        refused = self.shell("hallpass serve")
        self.assertEqual(refused.returncode, 1)
        self.assertIn("db.other.test", refused.stderr)

        self.name_database(f"db.{DOMAIN}")
        self.site.publish(f"www.{DOMAIN}/*", b"hello")
        self.serve()
        self.output(f'eval "$(hallpass grant create --task t --allow www.{DOMAIN} --max-requests 1 --env)"\n'
                    f"curl -fsS http://www.{DOMAIN}/a")
        self.until("the record to be shipped",
                   lambda: f"www.{DOMAIN}" in self.shell("hallpass audit search --fleet --verdict allow").stdout)


class Migration(Lab):
    def test_root_migrates_a_services_store_and_leaves_it_every_file(self) -> None:
        if os.geteuid() != 0:
            self.skipTest("only root can be two users")
        Database(self)
        server = self.start([PROGRAM, "serve"])
        self.until("the proxy to start", (self.folder / "state/admin.sock").exists)
        self.output("hallpass grant create --task t")
        server.terminate()
        server.wait()
        self.settings = {"store": {"postgres": ADDRESS}}
        self.configure()
        self.assertIn("moved 1 grants", self.output(f"chown -R {NOBODY} ../state; hallpass store migrate"))
        self.assertEqual(self.output("find ../state -user 0"), "")
