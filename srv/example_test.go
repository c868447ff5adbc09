package srv_test

import (
	"context"
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quorate-io/quorate/srv"
)

func ExampleNewClient() {
	ctx := context.Background()
	client, err := srv.NewClient(ctx, clientv3.Config{Endpoints: []string{"srv://etcd.example.org"}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	if _, err := client.Put(ctx, "greeting", "hello"); err != nil {
		log.Print(err)
	}
}
