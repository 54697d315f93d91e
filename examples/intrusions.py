"""What gives each kind of network attack away?

The data is KDDTrain+_20Percent.txt of NSL-KDD, gzipped or not, which the University of New
Brunswick offers at https://www.unb.ca/cic/datasets/nsl.html. See Tavallaee, Bagheri, Lu and
Ghorbani (2009), A Detailed Analysis of the KDD CUP 99 Data Set, IEEE CISDA.
"""

import pandas as pd
from _shared import arguments, new_axes
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from sklearn_xai import SHAPExplainer, plots

COLUMNS = """
duration protocol_type service flag src_bytes dst_bytes land wrong_fragment urgent hot
num_failed_logins logged_in num_compromised root_shell su_attempted num_root num_file_creations
num_shells num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count
serror_rate srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate
srv_diff_host_rate dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate
dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate label difficulty
"""
ATTACKS = {
    "denial of service": "back land neptune pod smurf teardrop",
    "probe": "ipsweep nmap portsweep satan",
    "remote to local": "ftp_write guess_passwd imap multihop phf spy warezclient warezmaster",
    "user to root": "buffer_overflow loadmodule perl rootkit",
}

options = arguments(__doc__, "KDDTrain+_20Percent.txt")
table = pd.read_csv(options.data, names=COLUMNS.split())
kinds = {attack: kind for kind, attacks in ATTACKS.items() for attack in attacks.split()}
y = table["label"].map(kinds | {"normal": "normal"}).rename("traffic")
X = table.drop(columns=["label", "difficulty"])
X = X.astype(dict.fromkeys(["protocol_type", "service", "flag"], "category"))
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
model = HistGradientBoostingClassifier(
    max_iter=40, max_depth=6, l2_regularization=1, class_weight="balanced", random_state=0
).fit(X_train, y_train)
print(f"accuracy: {model.score(X_test, y_test):.3f}")

# Against a background of normal traffic, the values say what sets a connection apart from it.
is_normal = y_train == "normal"
explainer = SHAPExplainer(model).fit(X_train[is_normal], y_train[is_normal])
plots.bar(explainer.explain(X_test[:1000])).figure.savefig(options.out / "all_classes.png")

# Each attack's own connections, explained for that class. The rarest needs the training rows too.
explanations = {kind: explainer.explain(X[y == kind][:300]).for_output(kind) for kind in ATTACKS}
axes = new_axes(2, 2)
for (kind, explanation), ax in zip(explanations.items(), axes.flat, strict=True):
    print(f"{kind}:", ", ".join(explanation.importances().nlargest(3).index))
    plots.beeswarm(explanation, max_features=8, ax=ax).set_title(kind.capitalize())
axes[0, 0].figure.savefig(options.out / "attacks.png")
