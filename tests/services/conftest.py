import pytest
from local_servers import run_local_servers


@pytest.fixture(scope="module")
def servers(trained_template, tmp_path_factory):
    """`topeka up` on a trained project whose path needs quoting in a shell."""
    with run_local_servers(
        trained_template.copy_to(tmp_path_factory.mktemp("up") / "it's a project")
    ) as running_servers:
        yield running_servers
