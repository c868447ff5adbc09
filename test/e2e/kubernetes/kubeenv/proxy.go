package kubeenv

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/quorate-io/quorate/internal/cluster"
	"github.com/quorate-io/quorate/test/lab"
)

// startProxy fakes kube-proxy on etcd's client port: each connection to a cluster IP is forwarded to one of the
// Service's ready endpoints.
func (e *Env) startProxy() {
	e.Router.MustRun("ip", "route", "add", "local", lab.ServiceRange, "dev", "lo")
	var listener net.Listener
	lab.RequireSuccess(e.t, "listening for Services", e.Router.RunInNetwork(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", cluster.DefaultPorts.Client))
		return err
	}))
	context.AfterFunc(e.ctx, func() { _ = listener.Close() })
	e.goroutines.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			e.goroutines.Go(func() { e.proxyConnection(conn) })
		}
	})
}

func (e *Env) proxyConnection(downstream net.Conn) {
	defer downstream.Close()
	defer context.AfterFunc(e.ctx, func() { _ = downstream.Close() })()
	services, err := e.API.CoreV1().Services("").List(e.ctx, metav1.ListOptions{FieldSelector: "spec.clusterIP=" + downstream.LocalAddr().(*net.TCPAddr).IP.String()})
	if err != nil || len(services.Items) == 0 {
		return
	}
	endpoints := e.ListReadyEndpoints(&services.Items[0])
	if len(endpoints) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(e.ctx, time.Second)
	defer cancel()
	upstream, err := e.Router.Dial(ctx, "tcp", endpoints[rand.N(len(endpoints))])
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(upstream, downstream)
		_ = upstream.Close()
	}()
	_, _ = io.Copy(downstream, upstream)
}

// ListReadyEndpoints returns the host:port of each ready endpoint of service, which must have one port.
func (e *Env) ListReadyEndpoints(service *corev1.Service) (addrs []string) {
	list, err := e.API.DiscoveryV1().EndpointSlices(service.Namespace).List(e.ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service.Name})
	if err != nil {
		return nil
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if *endpoint.Conditions.Ready {
				addrs = append(addrs, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
			}
		}
	}
	return addrs
}
