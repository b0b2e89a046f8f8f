// Package kernel installs the deb on a guest with a real kernel, systemd and Slurm, and has that kernel make the faults.
// "make kernel" runs it. The guests are emulated, and so many times slower than the host: nothing in them is timed.
package kernel
