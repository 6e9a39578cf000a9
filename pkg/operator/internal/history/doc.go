// Package history holds one test of the provider as a whole: random histories of launches, deletes,
// faults and kills, on a fake clock, against the simulated rack.
package history
