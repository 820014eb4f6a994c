from itertools import count

from kube_discovery_proxy.sandbox import process


def test_a_port_on_which_nothing_listens_yet_is_not_given_out_again(monkeypatch):
    def ports_of_a_worker():
        monkeypatch.setattr(process, "_turns", count())
        return {process.free_port() for _ in range(3)}

    assert len(ports_of_a_worker() | ports_of_a_worker()) == 6
