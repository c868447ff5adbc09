package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

// azureBucket holds the client in a closure; otherwise the linker would keep every method of the client.
type azureBucket struct{ client func() *container.Client }

var azureAccountPattern = regexp.MustCompile(`^[a-z0-9]{3,24}$`)

func openAzure(u *url.URL) (bucket, error) {
	client, err := newAzureClient(u.Host, u.Query().Get("account"))
	return azureBucket{func() *container.Client { return client }}, err
}

// newAzureClient returns a client for container name. It reads the same environment variables as the az command.
func newAzureClient(name, account string) (*container.Client, error) {
	if connectionString := os.Getenv("AZURE_STORAGE_CONNECTION_STRING"); connectionString != "" && account == "" {
		client, err := container.NewClientFromConnectionString(connectionString, name, nil)
		if err != nil {
			return nil, fmt.Errorf("cannot use AZURE_STORAGE_CONNECTION_STRING: %w", err)
		}
		return client, nil
	}
	if account = cmp.Or(account, os.Getenv("AZURE_STORAGE_ACCOUNT")); !azureAccountPattern.MatchString(account) {
		return nil, errors.New("needs the storage account's name: add ?account=NAME, or set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING")
	}
	address := "https://" + account + ".blob.core.windows.net/" + name
	if key := os.Getenv("AZURE_STORAGE_KEY"); key != "" {
		credential, err := container.NewSharedKeyCredential(account, key)
		if err != nil {
			return nil, fmt.Errorf("cannot use AZURE_STORAGE_KEY: %w", err)
		}
		return container.NewClientWithSharedKeyCredential(address, credential, nil)
	}
	credential, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, fmt.Errorf("cannot use Azure's credentials: %w", err)
	}
	return container.NewClient(address, credential, nil)
}

// simplifyAzureError reduces a multi-line Azure response error to its HTTP status and error code.
func simplifyAzureError(err error) error {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return fmt.Errorf("%s (%s)", http.StatusText(response.StatusCode), response.ErrorCode)
	}
	return err
}

func (b azureBucket) listObjects(ctx context.Context, prefix string, visit func(string, int64)) error {
	for pages := b.client().NewListBlobsFlatPager(&container.ListBlobsFlatOptions{Prefix: &prefix}); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		if page.Segment == nil {
			return errors.New("the endpoint is not Azure's blob service")
		}
		for _, item := range page.Segment.BlobItems {
			if item.Name != nil && item.Properties != nil && item.Properties.ContentLength != nil {
				visit(*item.Name, *item.Properties.ContentLength)
			}
		}
	}
	return nil
}

func (b azureBucket) openObject(ctx context.Context, key string) (io.ReadCloser, error) {
	response, err := b.client().NewBlobClient(key).DownloadStream(ctx, nil)
	return response.Body, err
}

func (b azureBucket) writeObject(ctx context.Context, key string, content io.Reader) error {
	_, err := b.client().NewBlockBlobClient(key).UploadStream(ctx, content, &blockblob.UploadStreamOptions{
		BlockSize: partSize, Concurrency: 2, TransactionalValidation: blob.TransferValidationTypeComputeCRC64(),
	})
	return err
}

func (b azureBucket) deleteObject(ctx context.Context, key string) error {
	_, err := b.client().NewBlobClient(key).Delete(ctx, nil)
	if bloberror.HasCode(err, bloberror.BlobNotFound) {
		return nil
	}
	return err
}
