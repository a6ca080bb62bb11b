"""How agents of haulway.nixl learn of each other: by name, and by address and port."""

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np

import haulway
from haulway import nixl
from haulway.nixl import config
from rig import TIMEOUT, Case, noise, until

HOST = "127.0.0.1"
TWIN = """
import sys, numpy, haulway.nixl
agent, memory = haulway.nixl.nixl_agent("twin"), numpy.full(8, int(sys.argv[1]), numpy.int32)
agent.register_memory([(memory.ctypes.data, 32, 0, "")], "DRAM")
print(agent.get_agent_metadata().hex(), memory.ctypes.data, flush=True)
sys.stdin.read()
"""


def start(name, port=None, **options):
    settings = nixl.nixl_agent_config(True, port is not None, port or 0, backends=[])
    agent = nixl.nixl_agent(name, settings)
    agent.create_backend("HAULWAY", options)
    return agent


def register(agent, memory):
    return agent.register_memory([(memory.ctypes.data, memory.nbytes, 0, "")], "DRAM")


def where(agent):
    return HOST, agent.haulway.listen_port


def read(agent, name, address):
    memory = np.zeros(8, np.int32)
    mine = register(agent, memory)
    try:
        theirs = agent.get_xfer_descs([(address, 32, 0)], "DRAM")
        request = agent.initialize_xfer("READ", mine.trim(), theirs, name)
        agent.transfer(request)
        until(lambda: agent.check_xfer_state(request) == "DONE")
    finally:
        agent.deregister_memory(mine)
    return memory


class Names(Case):
    def twin(self, fill):
        pipe = subprocess.PIPE
        process = subprocess.Popen([sys.executable, "-c", TWIN, str(fill)], stdin=pipe, stdout=pipe)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        metadata, address = process.stdout.readline().decode().split()
        return process, bytes.fromhex(metadata), int(address)

    def test_a_live_agent_keeps_its_name_and_a_dead_one_does_not(self):
        (process, first, here), (_, second, there) = self.twin(1), self.twin(2)
        agents = start("a"), start("b", notify="tcp")
        for agent in agents:
            agent.add_remote_agent(first)
            with self.assertRaisesRegex(nixl.nixlNotAllowedError, 'live agent has the name "twin"'):
                agent.add_remote_agent(second)
            self.assert_same(read(agent, "twin", here), 1)
        process.kill()
        process.wait()
        for agent in agents:
            agent.add_remote_agent(second)
            self.assertRaises(nixl.nixlNotAllowedError, agent.add_remote_agent, first)
            self.assert_same(read(agent, "twin", there), 2)

    def test_a_silent_agent_gives_up_its_name_unless_it_has_come_back(self):
        (process, first, here), (_, second, there) = self.twin(1), self.twin(2)
        patient, hasty = (start(name, timeout="2s", staging="always") for name in "ab")
        for agent in patient, hasty:
            agent.add_remote_agent(first)
            read(agent, "twin", here)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        with ThreadPoolExecutor() as threads:
            failure = threads.submit(read, patient, "twin", here)
            hasty.add_remote_agent(second)
            self.assertIsInstance(failure.exception(), nixl.nixlRemoteDisconnectError)
        self.assert_same(read(hasty, "twin", there), 2)
        process.send_signal(signal.SIGCONT)
        self.assertRaises(nixl.nixlNotAllowedError, patient.add_remote_agent, second)

    def test_its_own_name_is_taken(self):
        agent, other = start("a"), start("a")
        with self.assertRaises(nixl.nixlNotAllowedError):
            agent.add_remote_agent(other.get_agent_metadata())

    def test_rounds_of_peers_leave_nothing(self):
        agent = start("a", 0)

        def rounds(count):
            for number in range(count):
                peer, memory = start(f"peer {number}"), noise(8)
                register(peer, memory)
                peer.send_local_metadata(*where(agent))
                read(agent, peer.name, memory.ctypes.data)
                peer.invalidate_local_metadata(*where(agent))
            del peer
            gc.collect()
            return len(gc.get_objects())

        objects, files = rounds(5), len(os.listdir("/proc/self/fd"))
        self.assertLess(rounds(30) - objects, 30)
        until(lambda: len(os.listdir("/proc/self/fd")) <= files)


class Exchange(Case):
    def test_fetch_send_and_invalidate_while_the_listener_makes_no_call(self):
        for options in {}, {"notify": "tcp", "key": "a shared key of some length"}:
            listener, caller = start("listener", 0, **options), start("caller", **options)
            theirs, mine = noise(8), noise(8, seed=2)
            register(listener, theirs), register(caller, mine)
            caller.fetch_remote_metadata("listener", *where(listener))
            self.assert_same(read(caller, "listener", theirs.ctypes.data), theirs)
            caller.send_notif("listener", b"before")
            self.assertFalse(listener.check_remote_metadata("caller"))
            caller.send_local_metadata(*where(listener))
            self.assert_same(read(listener, "caller", mine.ctypes.data), mine)
            caller.invalidate_local_metadata(*where(listener))
            self.assertFalse(listener.check_remote_metadata("caller"))
            self.assertEqual(listener.get_new_notifs(), {"caller": [b"before"]})
            self.assertEqual(caller.get_new_notifs(), {})

    def test_partial_metadata_adds_up(self):
        listener, caller = start("listener", 0), start("caller")
        memories = noise(8), noise(8, seed=2)
        first, second = (register(caller, memory) for memory in memories)
        caller.send_partial_agent_metadata(first, True, ["UCX"], *where(listener))
        self.assertTrue(listener.check_remote_metadata("caller", first.trim()))
        self.assertFalse(listener.check_remote_metadata("caller", second.trim()))
        caller.send_partial_agent_metadata(second, True, ["UCX"], *where(listener))
        for memory in memories:
            self.assert_same(read(listener, "caller", memory.ctypes.data), memory)

    def test_partial_metadata_does_not_reach_the_password(self):
        listener, memory = start("listener", 0), noise(8)
        partial = listener.get_partial_agent_metadata(register(listener, memory))
        whole = self.agent().load(listener.get_agent_metadata())
        (name,) = (view.name for view in whole.regions() if view.name)
        self.assertRaises(haulway.NotFoundError, self.agent().load(partial).lookup, name, 0.2)

    def test_both_ways_at_once(self):
        agents = start("a", 0), start("b", 0)

        def meet(agent, other):
            for _ in range(10):
                agent.send_local_metadata(*where(other))
                agent.invalidate_local_metadata(*where(other))
            agent.send_local_metadata(*where(other))

        with ThreadPoolExecutor() as threads:
            list(threads.map(meet, agents, agents[::-1]))
        self.assertTrue(agents[0].check_remote_metadata("b"))
        self.assertTrue(agents[1].check_remote_metadata("a"))

    def test_the_listener_may_start_later_and_ends_when_it_is_dropped(self):
        caller, before = start("caller"), set(threading.enumerate())
        with socket.socket() as holder, ThreadPoolExecutor() as threads:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind((HOST, 0))
            address = holder.getsockname()
            fetch = threads.submit(caller.fetch_remote_metadata, "listener", *address)
            time.sleep(0.1)
            listener = start("listener", address[1])
            fetch.result(TIMEOUT)
            self.assertTrue(caller.check_remote_metadata("listener"))
            del listener
            until(lambda: not caller.check_remote_metadata("listener"))
            caller.invalidate_local_metadata(*address)
        until(lambda: set(threading.enumerate()) <= before)

    def test_refusals_name_their_cause(self):
        listener = start("listener", 0, key="a shared key of some length")
        with self.assertRaisesRegex(nixl.nixlNotAllowedError, "key"):
            start("a", key="another key of some length").send_local_metadata(*where(listener))
        self.assertFalse(listener.check_remote_metadata("a"))
        listener, first = start("listener", 0), start("a")
        first.send_local_metadata(*where(listener))
        with self.assertRaisesRegex(nixl.nixlNotAllowedError, "live agent"), self.assertLogs():
            start("a").send_local_metadata(*where(listener))
        start("a").invalidate_local_metadata(*where(listener))
        self.assertTrue(listener.check_remote_metadata("a"))
        with self.assertRaisesRegex(nixl.nixlInvalidParamError, "port is 70000"):
            first.send_local_metadata(HOST, 70000)

    def test_it_listens_beyond_loopback_only_with_a_key(self):
        settings = nixl.nixlAgentConfig(useListenThread=True)
        for key, bind, listen in (
            ("", "", "127.0.0.1:8888"),
            ("", "192.0.2.1", "127.0.0.1:8888"),
            ("k", "", ":8888"),
            ("k", ":7000-7099", ":8888"),
            ("k", "192.0.2.1:7000", "192.0.2.1:8888"),
            ("k", "[::1]:7000", "[::1]:8888"),
            ("k", "::1", "[::1]:8888"),
        ):
            with mock.patch.dict(os.environ, HAULWAY_KEY=key, HAULWAY_BIND=bind):
                self.assertEqual(config.agent_options("UCX", {}, settings)["listen"], listen)

    def test_a_listener_that_does_not_read_holds_its_senders_back(self):
        listener, sender = start("listener", 0), self.agent("sender", notify_window="2MiB")
        peer, sent, stalled_at = sender.load(listener.get_agent_metadata()), 0, time.monotonic()
        while time.monotonic() < stalled_at + 0.3:
            try:
                peer.notify(bytes(1 << 20))
                sent, stalled_at = sent + 1, time.monotonic()
                self.assertLess(sent, 100)
            except haulway.AgainError:
                time.sleep(0.001)
        until(lambda: len(listener.update_notifs().get("sender", [])) == sent)
