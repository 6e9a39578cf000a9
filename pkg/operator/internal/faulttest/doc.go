// Package faulttest holds the tests of the provider as a whole: random histories of launches, deletes,
// volumes, faults, rack updates and kills, on a fake clock, against the simulated rack.
//
// The provider can die, or lose a reply, between any two requests, and there are too many such places to test by hand.
// So a history kills it at random ones, plays Karpenter's part, and checks each answer against the rack: nothing of
// ours leaks, no data is lost, nothing alive is called gone, and nothing of others' is touched. A seed replays its
// history exactly.
package faulttest
