"""The loop that `run` and `sync` share: snapshots and clusters in, keys through the queue, steps out.

**Threads.** The main one has signals, reloads and the watchdog. Each source has a `poller`, and a `publisher` loads
snapshots. Each `worker` does one job at a time: a key, a summary, or a cluster's resync or sweep. One whose helm is
about to wait starts another, up to `maxWaiting`. While helm runs, the worker serves its post-renderer, `helm` waits for
the process, `relay` threads pass its requests on, and `hook` follows a running hook. A release's requests go out on
up to 16 `request` threads.

A cluster has no thread of its own. One thread, `watches`, reads all watches without blocking, and the shared `alarm`
threads run each cluster's heartbeat. Each sink of events has a thread, and so have the replicas' reports, the forge,
each chat, and the journal's three parts. HTTP has five.

Whatever one source, cluster or release throws becomes its own error. An exception anywhere else ends the process, so
that it cannot look alive and do nothing.

**Locks.** Most shared state is immutable and replaced whole, so readers take none. A thread that holds one of these
takes only those further down. Those with a * are held during I/O.

1. `Overview._lock`*, then `Blame._lock`*. Or `StepPermit._lock`*, then `StepPermit._ending_a_hook`*.
2. `Performer.lock`: publishing a snapshot, against confirming a step.
3. `ClusterWatch._announcing`, then `Clusters._lock`.
4. `ObjectWatches._starting`*, `PodWatches._starting`*.
5. Those by which a class guards its own fields, as the observer, the scheduler, the queue and the results do.
6. Those of `AnswerCache`*, `Past`*, `Candidates`* and `OpenApi`*.
7. Those of `Lease`*, `Ledger`*, `StoredControls`* and `Outbox`*, for the writes to one object of one cluster.
8. `Credentials._loading`*.

A Lease's renewal takes no lock that clusters share, since threads that queue for one starve each other.
"""
