// Package tenants tests, with real users and real Slurm, that the sockets keep accounts apart.
package tenants
