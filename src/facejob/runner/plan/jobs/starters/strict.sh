# bash reads this before a job's shell command. It is `set -eo pipefail`, but for the commands whose failure
# scripts usually ignore, and with a crash before `&&` counted too.
unset BASH_ENV
set -Eo pipefail

facejob_failed() {
    local status=$1 source=$2 command=$3 earlier
    shift 3
    for earlier in "${@:1:$#-1}"; do
        [[ $earlier == 0 || $earlier == 141 ]] || exit "$earlier"
    done
    [[ $status == 141 || ${!#} == 0 || ($source == /* && $source != "${FACEJOB_PROJECT-}"/*) ]] && return
    [[ $command =~ ^(export\ |local\ )?[A-Za-z_0-9]+=\"?[\$\`][^\ ] && $command != *python* && $command != *run* ]] && return
    case ${command%% *} in
        mkdir | rm | rmdir | ln | ls | grep | egrep | diff | cmp | which | type | command | test | [ | [[ | '(('* | let | expr) ;;
        read | kill | pkill | ulimit | hostname | module | ml | conda | mamba | source | . | nvidia-smi | nvcc | scontrol) ;;
        git) [[ $command == git\ clone* ]] && exit "$status" ;;
        *) exit "$status" ;;
    esac
}

facejob_next() {
    local status=$1 line=$2 command=$3 text
    if [[ $status != 0 && ${facejob_command-} =~ (^|[\ /])(python[0-9.]*|torchrun|accelerate|deepspeed)\  && $command != *'$?'* ]]; then
        text=$(sed -n "$facejob_line,$((line - 1))p" <<<"${BASH_EXECUTION_STRING-$(cat "$facejob_script")}")
        [[ $text == *'&&'* && $text != *'||'* && ! $text =~ (^|[[:space:]])(if|elif|while|until)\  ]] && exit "$status"
    fi
    facejob_command=$command facejob_line=$line
}

facejob_script=$PWD/$0
trap 'facejob_failed $? "${BASH_SOURCE[0]-}" "$BASH_COMMAND" "${PIPESTATUS[@]}"' ERR
trap 'facejob_next $? $LINENO "$BASH_COMMAND" "$_"' DEBUG
# The shell waits for the running command to save, and starts no other.
trap exit TERM
