/*
 * What the host lanes cost, in nanoseconds. Only their ratios matter: those for one thread
 * were fitted to haulway-bench, with each lane forced in turn.
 */
#ifndef LOCAL_COSTS_H
#define LOCAL_COSTS_H

/* The ring: both processes copy at the same time, one thread each. */
#define RING_FIXED_NS 800.0
#define RING_SEGMENT_NS 25.0
#define RING_BYTE_NS 0.11

/* The direct lanes, with one thread. */
#define MAP_FIXED_NS 300.0
#define MAP_SEGMENT_NS 20.0
#define MAP_BYTE_NS 0.09

#define PROCESS_VM_FIXED_NS 1500.0
#define PROCESS_VM_SEGMENT_NS 450.0
#define PROCESS_VM_BYTE_NS 0.19

/*
 * Copy threads share memory bandwidth and kernel locks, so each adds only this fraction of one
 * thread's speed.
 */
#define MAP_THREAD_GAIN 0.7
#define PROCESS_VM_THREAD_GAIN 0.6
/* Each segment takes the peer's address-space lock, so this part is not shared out. An estimate. */
#define PROCESS_VM_SERIAL_NS 250.0

/* From waking the copy threads until they help. */
#define THREAD_WAKE_NS 50000.0

#endif
