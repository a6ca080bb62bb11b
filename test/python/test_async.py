"""await and async for."""

import asyncio
import threading
from unittest import mock

import numpy as np

import haulway
from rig import TIMEOUT, Case, noise


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


class Coroutines(Case):
    def test_transfers_events_and_counters(self):
        self.pair()
        mine, theirs = noise(40, 4096), np.zeros((40, 4096), np.int32)
        near, far = self.a.register(mine), self.share(theirs)
        counter = self.share(np.zeros(1, np.int64))

        async def hear():
            heard = []
            async for event in self.b.events():
                heard.append(int(event.message))
                self.assert_same(theirs[heard[-1]], mine[heard[-1]])
                if len(heard) == 40:
                    return heard

        async def send(page):
            await self.peer.write(near[page], far[page], notify=str(page), signal=counter)

        async def main():
            waits = hear(), self.b.counter_reached(self.owned, 40), *map(send, range(40))
            return (await asyncio.gather(*waits))[0]

        self.assertEqual(sorted(run(main())), list(range(40)))

    def test_a_stalled_peer_holds_up_no_other(self):
        self.frozen_target()
        other = self.agent()
        other.register(noise(64, 65536, dtype=np.uint8), "kv")
        healthy = self.a.load(other.blob())

        async def main():
            reads = [self.peer.read(self.near[0, :8], self.far[0, :8]) for _ in range(100)]
            stalled = asyncio.gather(*reads, return_exceptions=True)
            await asyncio.sleep(0.01)
            await healthy.read(self.near[1:], healthy.lookup("kv")[1:])
            self.assertFalse(stalled.done())
            self.target.kill()
            return await stalled

        self.assertEqual({type(outcome) for outcome in run(main())}, {haulway.PeerLostError})

    def test_a_cancelled_await_leaves_the_transfer_running(self):
        self.frozen_target()
        transfer = self.peer.read(self.near, self.far)

        async def main():
            with self.assertRaises(asyncio.TimeoutError):
                await asyncio.wait_for(transfer, 0.02)
            self.target.thaw()
            await transfer

        run(main())
        self.assertTrue((self.memory == 7).all())

    def test_closing_the_agent_ends_each_loop(self):
        agent = self.agent()

        async def hear():
            return [event async for event in agent]

        async def main():
            asyncio.get_running_loop().call_later(0.02, agent.close)
            return await asyncio.gather(hear(), hear())

        self.assertEqual(run(main()), [[], []])

    def test_a_flood_of_events_starves_no_other_task(self):
        self.pair()
        for _ in range(1000):
            self.peer.notify(b"")
        self.peer.prepare_blocks("write", []).post(signal=self.share(np.zeros(1, np.int64))).wait()
        heard, turns = [], []

        async def hear():
            async for event in self.b:
                heard.append(event)
                if len(heard) == 1000:
                    return

        async def main():
            hearing = asyncio.ensure_future(hear())
            while not hearing.done():
                turns.append(len(heard))
                await asyncio.sleep(0)

        run(main())
        self.assertLessEqual(max(np.diff(turns)), 32)

    def test_idle_waiters_take_no_thread_and_no_turns(self):
        self.frozen_target()
        counters = self.a.register(np.zeros(2, np.int64))

        async def main():
            threads, loop = threading.active_count(), asyncio.get_running_loop()
            reads = [self.peer.read(self.near[0, :8], self.far[0, :8]) for _ in range(300)]
            goals = [self.a.counter_reached(counters[i % 2], 1 + i) for i in range(300)]
            waits = asyncio.gather(*reads, *goals, return_exceptions=True)
            await asyncio.sleep(0.1)
            with mock.patch.object(loop, "call_soon", wraps=loop.call_soon) as turns:
                await asyncio.sleep(0.3)
            self.assertLess(turns.call_count, 100)
            self.assertEqual(threading.active_count(), threads)
            self.target.kill()
            self.a.close()
            return await waits

        for outcome in run(main()):
            self.assertIsInstance(outcome, haulway.Error)

    def test_a_counter_that_a_plain_write_changes(self):
        agent, value = self.agent(), np.zeros(1, np.int64)

        async def main():
            asyncio.get_running_loop().call_later(0.02, value.fill, 3)
            await agent.counter_reached(agent.register(value), 3)
            return value[0]

        self.assertEqual(run(main()), 3)

    def test_without_a_progress_thread(self):
        self.pair(progress_thread=False, staging="always")
        mine, theirs = np.zeros(1 << 18, np.int32), noise(1 << 18)
        other = self.agent(staging="always")
        other.register(theirs, "kv")
        peer = self.a.load(other.blob())

        async def main():
            await peer.read(self.a.register(mine), peer.lookup("kv"))

        run(main())
        self.assert_same(mine, theirs)
