"""Named pools: each method goes to its own, and trouble in one stays there."""

from harness import proc


def two_pools(probe):
    return {
        "quick": {"modules": ["test"], "workers": 1},
        "risky": {"modules": probe.modules[1:], "workers": 1, "queue_limit": 1},
    }


def test_each_method_runs_in_the_pool_that_has_it(serve, probe):
    pool = serve(pools=two_pools(probe))
    assert {pool.call("test.pid")} == pool.worker_pids("quick")
    assert {pool.call("probe.run", "any", "answer")} == pool.worker_pids("risky")
    homes = {method["name"]: method["pool"] for method in pool.call("pool.methods")}
    assert (homes["test.ping"], homes["fault.crash"]) == ("quick", "risky")


def test_a_full_or_crashing_pool_does_not_touch_its_neighbour(serve, probe):
    pool = serve(pools=two_pools(probe))
    client = pool.connect()
    neighbour = client.call("test.pid")
    assert client.error("fault.crash")["code"] == "crashed"
    probe.hold(client)
    client.send("probe.run", "queued", "answer")
    assert client.error("probe.run", "refused", "answer")["code"] == "overloaded"
    assert client.call("test.pid") == neighbour
    probe.release()


def test_serve_lists_split_one_module_between_pools(serve):
    pool = serve(
        pools={
            "one": {"modules": ["test"], "workers": 1, "serve": ["test.p*"]},
            "two": {"modules": ["test"], "workers": 1, "serve": ["test.work"]},
        }
    )
    assert {pool.call("test.pid")} == pool.worker_pids("one")
    assert {pool.call("test.work", 0)} == pool.worker_pids("two")
    assert pool.connect().error("test.echo", 1)["code"] == "not_found"


def test_faults_are_not_served_unless_asked_for(serve):
    assert serve("--workers", "1").connect().error("fault.crash")["code"] == "not_found"


def test_each_process_says_what_it_is_and_is_the_supervisors_child(serve):
    pool = serve()
    (template,) = pool.template_pids()
    roles = {pool.router_pid(): "router", template: "template"}
    roles |= dict.fromkeys(pool.worker_pids(), "worker")
    assert "supervisor" in proc.title(pool.pid)
    for pid, role in roles.items():
        assert role in proc.title(pid)
        assert proc.read(pid, "comm") == f"mwpool-{role}\n"
        assert proc.parent(pid) == pool.pid
