package incident

import (
	"strings"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

func TestSecretsAreMaskedAndOrdinaryErrorsAreNot(t *testing.T) {
	secret := strings.Repeat("a1B2", 8)
	for _, text := range []string{
		"hf_" + secret, "xoxb-" + secret, "Authorization: Bearer " + secret, "WANDB_API_KEY=" + secret, `{"token": "` + secret + `"}`,
		"https://me:" + secret + "@example.org/data", "train.py --hf-token " + secret, "password: " + secret,
		"ghp_" + secret, "sk-" + secret, "jwu_" + secret, "AIza" + secret, "Basic " + secret, "SIGNATURE=" + secret, "https://hooks.slack.com/services/" + secret,
	} {
		if got := presentable(event.Finding{Quote: text}).Quote; strings.Contains(got, secret[:8]) || !strings.Contains(got, "[masked]") {
			t.Errorf("%q is quoted as %q", text, got)
		}
	}
	for _, text := range []string{"KeyError: 'input_ids'", "max_tokens=4096 pad_token: None", "CUDA out of memory. Tried to allocate 2.00 GiB"} {
		if got := presentable(event.Finding{Quote: text}).Quote; got != text {
			t.Errorf("%q is quoted as %q", text, got)
		}
	}
}
