package admin

import (
	"fmt"

	"github.com/quorate-io/quorate/internal/cluster"
)

// Bootstrap allows the bootstrap that agents may not start by themselves.
func (s ReportSet) Bootstrap() (Operation, error) {
	generation := s.AuthoritativeReport().State.Generation
	return Operation{
		Plan:    fmt.Sprintf("Create a new, empty cluster under %s.\nIf one ever lived there, make sure first that none of its disks is coming back.", s.domain()),
		Result:  "The cluster is bootstrapped.",
		request: s.newRequest(cluster.RequestBootstrap), expires: true,
		isDone: func(s ReportSet) bool {
			state := s.clusterState()
			return state != nil && state.Record.Generation == generation && s.areSlotsFilled(max(len(state.Membership.Members), len(state.Record.InitialDisks)))
		},
	}, nil
}
