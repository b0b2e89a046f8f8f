package bmc

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
)

const (
	elist = `Fan1       | 30h | ok  |  7.1 | 5040 RPM
Fan2       | 31h | lcr |  7.1 | 0 RPM
Fan3       | 32h | ns  |  7.1 | No Reading
Inlet Temp | 04h | ok  |  7.1 | 25 degrees C
PSU1 Inlet | 05h | ok  | 10.1 | 45 degrees C
Temp       | 0Eh | ns  |  3.1 | Disabled
Temp       | 0Fh | ok  |  3.2 | 50 degrees C
Status     | 62h | ok  | 10.1 | Presence detected
Status     | 63h | ok  | 10.2 | Presence detected, Power Supply AC lost
Status     | 64h | ok  | 10.3 |
Pwr Consumption | 77h | ok | 7.1 | 420 Watts
`
	sensor = `FAN1       | 4200.000 | RPM      | ok    | 300.000 | 500.000 | 700.000 | na | na | na
FAN2       | na       |          | na    | na | na | na | na | na | na
PS1 Status | 0x1      | discrete | 0x0100| na | na | na | na | na | na
PS2 Status | 0x0      | discrete | 0x0b80| na | na | na | na | na | na
PS3 Status | 0x0      | discrete | 0x0080| na | na | na | na | na | na
`
	thermal = `{"Fans":[{"Name":"Fan 1","Reading":0,"ReadingUnits":"RPM","Status":{"State":"Enabled","Health":"Critical"}},
		{"Name":"Fan 2","Reading":0,"ReadingUnits":"RPM","Status":{"State":"Absent"}},
		{"FanName":"Fan 3","CurrentReading":17,"Units":"Percent","Status":"unknown"}],
	"Temperatures":[{"Name":"T1","PhysicalContext":"Intake","ReadingCelsius":19},{"Name":"T2","ReadingCelsius":null}]}`
	supplies = `{"Members":[{"@odata.type":"#PowerSupply.v1_5_0.PowerSupply","Name":"PSU 1","Status":{"Health":"Critical"}}]}`
)

func TestEveryFormOfIpmitoolsOutputIsRead(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, "# ipmitool sdr elist\n"+elist, Formats()...),
		"Fan1 node_fan_ok=1 node_fan_rpm=5040", "Fan2 node_fan_ok=0 node_fan_rpm=0", "Inlet Temp node_inlet_temperature_celsius=25",
		"PSU1 Inlet node_temperature_celsius=45", "Temp #2 node_temperature_celsius=50",
		"Power Supply 1 node_power_supply_ok=1", "Power Supply 2 node_power_supply_ok=0", "Pwr Consumption node_power_watts=420")
	once := []string{"FAN1 node_fan_ok=1 node_fan_rpm=4200", "PS1 Status node_power_supply_ok=1", "PS2 Status node_power_supply_ok=0"}
	ingesttest.Want(t, ingesttest.Read(t, sensor+sensor, Formats()...), append(once, once...)...)
	ingesttest.Want(t, ingesttest.Read(t, "Power Supply 1 | 0x00 | ok\r\nPS2 Status | 0x03 | ok\r\nFan | 9\r\n", Formats()...),
		"PS2 Status node_power_supply_ok=0", "!in:3:")
	ingesttest.Want(t, ingesttest.Read(t, "Fan1,5040,RPM,ok\nStatus,63h,ok,10.2,Presence detected, Failure detected\n", Formats()...),
		"Fan1 node_fan_ok=1 node_fan_rpm=5040", "Power Supply 2 node_power_supply_ok=0")
	ingesttest.Want(t, ingesttest.Read(t, "Instantaneous power reading: 9 Watts\nPower reading state is:  deactivated\n", Formats()...))
}

func TestIPMIIsAskedRarely(t *testing.T) {
	dir := ingesttest.Folder(t, map[string]string{"ipmitool": "#!/bin/sh\n[ $1 = sdr ] && echo 'Inlet | 04h | ok | 7.1 | 25 degrees C'"})
	source, now := IPMI(IPMISettings{Path: dir + "/ipmitool"}, ingest.Host{}), time.Now()
	ingesttest.Want(t, ingesttest.Poll(t, source, now), "Inlet node_inlet_temperature_celsius=25")
	ingesttest.Want(t, ingesttest.Poll(t, source, now.Add(10*time.Second)))
	ingesttest.Want(t, ingesttest.Poll(t, source, now.Add(time.Minute)), "Inlet node_inlet_temperature_celsius=25")
	ingesttest.Want(t, ingesttest.Poll(t, IPMI(IPMISettings{}, ingest.Host{Sys: dir}), now), "!not present")
}

func TestRedfishResourcesAreReadUpToABrokenOne(t *testing.T) {
	ingesttest.Want(t, ingesttest.Read(t, "HTTP/1.1 200 OK\n\n"+thermal+"\n"+supplies+"\n"+thermal[:20], Formats()...),
		"Fan 1 node_fan_ok=0 node_fan_rpm=0", "Fan 3 node_fan_speed_ratio=0.17", "T1 node_inlet_temperature_celsius=19",
		"PSU 1 node_power_supply_ok=0", "!in:8: the JSON is broken or cut short")
}

func TestRedfishFallsBackOnTheSubsystems(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "reader" || password != "secret" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/Chassis/n1/PowerSubsystem/PowerSupplies" {
			fmt.Fprint(w, supplies)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	dir := ingesttest.Folder(t, map[string]string{"right": "secret\n", "wrong": "x"})
	for _, c := range [][3]string{{"n1", "right", "PSU 1 node_power_supply_ok=0"}, {"n1", "wrong", "!401"}, {"n2", "right", "!must name a chassis"}} {
		settings := RedfishSettings{URL: server.URL + "/Chassis/{node}", User: "reader", PasswordFile: dir + "/" + c[1]}
		ingesttest.Want(t, ingesttest.Poll(t, Redfish(settings, ingest.Host{Node: c[0]}), time.Now()), c[2])
	}
}

func FuzzFormats(f *testing.F) { ingesttest.Fuzz(f, Formats(), elist, sensor, thermal, supplies) }
