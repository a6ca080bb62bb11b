/* How many threads can run at once. */
#ifndef HW_CPUS_H
#define HW_CPUS_H

/* Returns how many CPUs the calling thread may run on, or its cgroup's quota if that is less. */
unsigned hw_cpu_count(void);

/*
 * Returns the least CPU quota of the cgroups that the file `membership` lists and of those above
 * them, in whole CPUs and at least 1. Returns UINT_MAX if there is none. `root` is where cgroups
 * are mounted.
 */
unsigned hw_cpu_quota(const char *membership, const char *root);

#endif
