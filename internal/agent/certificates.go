package agent

import "time"

func (a *agent) renewCertificates() {
	if a.Certificates == nil {
		return
	}
	if memory := a.published.Load().report.State.ClusterState; memory != nil {
		if err := a.Certificates.SetClusterSize(memory.Size()); err != nil {
			a.Log.Error("The certificates do not cover the cluster's size", "error", err)
		}
	}
	renewed, err := a.Certificates.Renew(time.Now())
	a.wakeUp.send()
	if renewed {
		a.Log.Info("Renewed this machine's certificates", "expiry", a.Certificates.Expiry())
	}
	if err != nil {
		a.Log.Error("Cannot renew this machine's certificates", "error", err, "expiry", a.Certificates.Expiry())
	}
}
