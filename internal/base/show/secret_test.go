package show

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

const (
	digits    = "0123456789"
	lowerCase = "abcdefghijklmnopqrstuvwxyz"
	upperCase = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	base16    = digits + "abcdef"
	base62    = digits + lowerCase + upperCase
)

type generator func(*rand.Rand) string

func drawn(alphabet string, n int) generator {
	return func(random *rand.Rand) string {
		token := make([]byte, n)
		for i := range token {
			token[i] = alphabet[random.IntN(len(alphabet))]
		}
		return string(token)
	}
}

func raw(n int) generator {
	var all []byte
	for b := range 256 {
		all = append(all, byte(b))
	}
	return drawn(string(all), n)
}

func encoded(encoding *base64.Encoding, n int) generator {
	return func(random *rand.Rand) string { return encoding.EncodeToString([]byte(raw(n)(random))) }
}

func uuid(random *rand.Rand) string {
	h := drawn(base16, 30)(random)
	return h[:8] + "-" + h[8:12] + "-4" + h[12:15] + "-a" + h[15:18] + "-" + h[18:]
}

func jwt(random *rand.Rand) string {
	claims := fmt.Appendf(nil, `{"sub":"%d","name":"Ann"}`, random.Uint32())
	return "eyJhbGciOiJIUzI1NiJ9." + base64.RawURLEncoding.EncodeToString(claims) + "." + encoded(base64.RawURLEncoding, 32)(random)
}

// showsHalf reports whether masked has half of secret in one piece.
func showsHalf(masked, secret string) bool {
	half := len(secret) / 2
	for i := range len(secret) - half + 1 {
		if strings.Contains(masked, secret[i:i+half]) {
			return true
		}
	}
	return false
}

func TestSecretsOfRealFormatsAreMasked(t *testing.T) {
	const keys = 2000
	for _, format := range []struct {
		name, key  string
		secret     generator
		mostMissed int
	}{
		{"hex, 16", "token:%s", drawn(base16, 16), 4}, // one in 1,800 is a decimal number
		{"hex, 32", "token:%s:user", drawn(base16, 32), 0},
		{"hex in capitals", "JSESSIONID_%s", drawn(strings.ToUpper(base16), 32), 0},
		{"Rails", "_session_id:2::%s", drawn(base16, 64), 0},
		{"Spring", "spring:session:sessions:expires:%s", uuid, 0},
		{"Spring, serialized", javaString + "\x00\x29sess:%s", uuid, 0},
		{"Django", ":1:django.contrib.sessions.cache%s", drawn(digits+lowerCase, 32), 0},
		{"PHP", "PHPREDIS_SESSION:%s", drawn(digits+lowerCase[:22], 26), 1},
		{"ASP.NET", "{app_%s}_Data", drawn(lowerCase+"012345", 24), 4},
		{"Laravel", "laravel_database_laravel_cache_%s", drawn(base62, 40), 0},
		{"express-session", "sess:%s", encoded(base64.RawURLEncoding, 24), 0},
		{"base62", "sess:%s", drawn(base62, 32), 0},
		{"letters", "sess:%s", drawn(lowerCase+upperCase, 32), 0},
		{"small letters", "sess:%s", drawn(lowerCase, 32), 20},
		{"base32", "session_%s", drawn(upperCase+"234567", 32), 0},
		{"base64", "auth/%s/scopes", encoded(base64.StdEncoding, 32), 0},
		{"base64url, 22", "%s", encoded(base64.RawURLEncoding, 16), 6},
		{"base64url, 43", "refresh-%s", encoded(base64.RawURLEncoding, 32), 0},
		{"JWT", "denied:Bearer %s", jwt, 0},
		{"Stripe", "rate:sk_live_%s:minute", drawn(base62, 24), 2},
		{"GitHub", "rate:ghp_%s", drawn(base62, 36), 0},
		{"AWS", "quota:AKIA%s", drawn(upperCase+"234567", 16), 0},
		{"raw, 16", "s:%s", raw(16), 6},
		{"raw, 32", "%s", raw(32), 0},
	} {
		t.Run(format.name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(1, 2))
			labels := map[string]bool{}
			missed := 0
			for range keys {
				secret := format.secret(random)
				key := fmt.Sprintf(format.key, secret)
				masked := Mask(key)
				labels[Key(masked, "")] = true
				if showsHalf(masked, secret) {
					missed++
				} else if again := Mask(masked); again != masked {
					t.Errorf("%q is masked again as %q", masked, again)
				}
				if !glob.Match(Glob(masked), []byte(key)) {
					t.Errorf("%q doesn't match %q", Glob(masked), key)
				}
			}
			t.Logf("%s: missed %d of %d", format.name, missed, keys)
			if missed > format.mostMissed || len(labels) != keys {
				t.Errorf("missed %d, and gave %d labels to %d keys", missed, len(labels), keys)
			}
		})
	}
}

func TestWhatIsAroundASecretStays(t *testing.T) {
	for key, want := range map[string]string{
		"sess:Xk3fQ9zLp0-Vb7Rt_2mYw8HcJd5NgA1u":             "sess:Xk3f*",
		"session_token_Xk3fQ9zLp0Vb7Rt2mYw8HcJd5NgA1u_lock": "session_token_Xk3f*_lock",
		"/reset/9f86d081884c7d659a2feaa0c55ad015/confirm":   "/reset/9f86*/confirm",
		"{123e4567-e89b-42d3-a456-426614174000}:cart:7":     "{123e*}:cart:7",
		"rate:sk_live_Xk3fQ9zLp0Vb7Rt2mYw8HcJd:60":          "rate:sk_live_Xk3f*:60",
	} {
		if got := Glob(Mask(key)); got != want {
			t.Errorf("%s gives %s, want %s", key, got, want)
		}
	}
}

func TestOrdinaryNamesStayWhole(t *testing.T) {
	for name := range strings.FieldsSeq(`
		user_notification_preferences_by_account_id:42 getUserNotificationPreferencesByAccountId
		com.example.billing.InvoiceServiceImpl::findAllByCustomerIdOrderByCreatedAtDesc AbstractSingletonProxyFactoryBean
		App\Http\Controllers\OAuth2CallbackController XMLHttpRequestUploadProgress HTTPSConnectionPoolTLSv13 getS3BucketACLForIAMUser
		FEATURE_FLAGS_CHECKOUT_V2_ENABLED PHPREDIS_SESSION_LOCK_WAIT feature-flags-checkout-v2-enabled
		https://www.example.com/api/v2/products/12345/reviews?sort=newest&page=3 /static/js/vendor/jquery-3.7.1.min.js
		page:/blog/2026/03/10-ways-to-speed-up-postgresql-queries page:%2Fapi%2Fv2%2Fproducts%2F12345%2Freviews
		stats:2026-03-01T12:00:00.000Z stats:20260301T120000Z metrics_20260301120000_p99 report-2026-03-01-2026-03-31 sales_2026Q1_EMEA_B2B
		tweet:1234567890123456789 order:123456789012345678901234567890 user12345678901234567890 ORD20260301000012345 id1234567890123456
		cell:8928308280fffff h3_8928308280fffff_drivers zone8928308280fffff cell:617700169958293503 eta_8928308280fffff_8928308280bffff
		geo:u4pruydqqvj8 drivers_9q8yyk8ytpxr_9q8yyk8ytpxq NearbyDrivers_9q8yyk8ytpxr_Available
		rate:203.0.113.7:/login rate:2001:db8:85a3:8d3:1319:8a2e:370:7348 mac:00-1A-2B-3C-4D-5E ann.smith1984@example.com
		thequickbrownfoxjumpsoverthelazydog internationalizationsettings usernotificationpreferences productrecommendations2026
		kraftfahrzeughaftpflichtversicherung Geschwindigkeitsbegrenzung wszystkie_zamowienia_uzytkownika yonghuxinxihuancunliebiao
		k8s_prod_us-east-1_ec2_m5d_24xlarge i18n_en_US_zh_Hans_CN_pt_BR img_1920x1080_q85_webp ticker:BTCUSDT_ETHUSDT_kline_15m
		celery-task-meta-summary bull:emailNotifications:stalled-check sidekiq:stat:processed:2026-03-01 iPhone15ProMax256GBBlack
		用户:通知设置:最近浏览的商品 пользователь:настройки:уведомления
	`) {
		if got := Mask(name); got != name {
			t.Errorf("%s is shown as %s", name, got)
		}
	}
	for _, name := range []string{
		javaString + "\x00\x15user:profile:1234567", "user:profile:\x00\x00\x00\x00\x00\x01\xe2\x40", "shop\x1fuser\x1f42\x1fcart\x1fitems",
	} {
		if got := Mask(name); got != name {
			t.Errorf("%q is shown as %q", name, got)
		}
	}
}

func TestCellsStayWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	geohash, h3 := drawn("0123456789bcdefghjkmnpqrstuvwxyz", 12), drawn(base16, 14)
	for range 2000 {
		for _, name := range []string{
			"drivers:" + geohash(random), "eta_" + geohash(random) + "_" + geohash(random), "surge/8" + h3(random) + "/8" + h3(random),
		} {
			if got := Mask(name); got != name {
				t.Fatalf("%s is shown as %s", name, got)
			}
		}
	}
}

func TestACutShowsNoPartOfASecret(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, cut := range []int{maxKeyBytes, maxSearched} {
		for before := cut - 2*Lookahead; before < cut; before++ {
			for _, secret := range []string{uuid(random), drawn(base62, 32)(random)} {
				key := strings.Repeat(":", before) + secret + strings.Repeat(":", 100)
				for _, shown := range []string{Mask(key), Again(Key(key, ""))} {
					if strings.Contains(shown, secret[:leadBytes+2]) {
						t.Fatalf("after %d bytes: %s", before, strings.Trim(shown, ":"))
					}
				}
			}
		}
	}
}

func TestAShownKeyIsShownAgainAsItWas(t *testing.T) {
	for _, shown := range []string{
		Key("a b\"\\\n\x00\xff", ""), Key("", ""), Key("session:42", "session:*"), Key(Mask("sess:"+strings.Repeat("9f86d081", 4)), ""),
		Again(Key(strings.Repeat("long_name:", 30), "")),
	} {
		if got := Again(shown); got != shown {
			t.Errorf("%s became %s", shown, got)
		}
	}
}
