"""What programs rely on in the built-in methods and modules."""

from harness import proc, wait_until


def test_status_follows_a_worker_through_its_states(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    pid = client.call("test.pid")

    def wait_states(wanted):
        def states():
            return {each["pid"]: (each["state"], each["method"]) for each in pool.workers()}

        wait_until(lambda: states().get(pid) == wanted, f"worker {pid} to be {wanted}")

    wait_states(("idle", None))
    # A worker counts a request just after it has published the answer.
    wait_until(lambda: [each["served"] for each in pool.workers()] == [1], "one to be served")
    held, _ = probe.hold(client)
    wait_states(("busy", "probe.run"))

    probe.raise_flag("hold_birth")
    reload = client.send("pool.reload")
    wait_until(lambda: pool.workers(state="booting"), "the new generation's worker")
    assert pool.pool()["generation"] == 1
    probe.lower_flag("hold_birth")
    client.answer(reload).unwrap()
    wait_states(("draining", "probe.run"))
    assert pool.pool()["generation"] == 2

    probe.release()
    assert client.answer(held).unwrap() == pid
    wait_until(lambda: pid not in pool.worker_pids(), "the old worker to go")


def test_methods_have_their_pools_and_doc_lines(serve):
    pools = {"quick": {"modules": ["test"]}, "tools": {"exec": {"today": "date -u"}}}
    listed = serve(config={"pools": pools}).call("pool.methods")
    facts = {each["name"]: (each["pool"], each["doc"]) for each in listed}
    assert facts["test.ping"] == ("quick", "Answers true.")
    assert facts["today"] == ("tools", "Runs date.")


def test_the_test_module_gives_way_to_other_code(serve):
    pool = serve("--exec", "where=pwd", "--set", "directory=/usr", "--workers", "1..3")
    assert pool.call("where") == "/usr\n"
    assert pool.connect().error("test.ping")["code"] == "not_found"
    assert (pool.pool()["min_workers"], pool.pool()["max_workers"]) == (1, 3)


def test_faults_ignore_further_arguments_and_are_never_retried(serve):
    pool = serve(modules=["fault"], workers=1, timeout="200ms", retries=3, close_timeout="200ms")
    client = pool.connect()
    for name in ("block", "deadlock", "spin", "mask", "stop", "crash", "exit", "orphan", "forget"):
        error = client.error(f"fault.{name}", "further", 2)
        assert error["code"] in ("wedged", "timeout", "crashed"), error
        assert error["started"] and error.get("attempts", 1) == 1
    pid = client.call("fault.leak", 32 << 20, "further")
    assert proc.memory(pid, "RssAnon") > 32 << 20
    assert client.ask("fault.hang_on_close", "further").code == "ok"
