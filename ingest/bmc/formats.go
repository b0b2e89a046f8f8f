package bmc

import "github.com/jobwatch-hpc/jobwatch/ingest"

// Formats lists the saved outputs of a management controller.
func Formats() []ingest.Format {
	return []ingest.Format{
		ingest.Unread("output of ipmi-sensors or an IPMI event log", "save ipmitool sdr elist", freeIPMI.Match),
		{Name: "ipmitool", Read: readIPMI, Recognise: func(head []byte) bool {
			// A training log may have a table too, but not from its first lines on.
			top := head[:min(len(head), 512)]
			return sensorRow.Match(top) || csvRow.Match(top) || dcmiLine.Match(top)
		}},
		{Name: "Redfish", Recognise: isRedfish, Read: readRedfish},
		ingest.Unread("a Redfish resource without sensors", "save a chassis's Thermal or Power", anyResource.Match),
	}
}
