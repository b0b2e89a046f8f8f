package main

import (
	"strings"
	"testing"
)

func TestTheLinesOfOneSXidAreOneOccurrence(t *testing.T) {
	const sxid = "nvidia-nvswitch3: SXid (PCI:0000:c5:00.0): 20034, "
	once := sxid + "Fatal, Link 30 LTSSM Fault Up\n" + sxid + "Severity 1 Engine instance 30\n" + sxid + "Data {0x10000000, 0x00000000}\n"
	expect(t, "replay "+saved(t, "once.log", once), "", 0, "The driver logged SXid 20034.", "")
	expect(t, "replay "+saved(t, "twice.log", strings.Repeat(once, 2)), "", 0, "The driver logged it 2 times", "")
}
