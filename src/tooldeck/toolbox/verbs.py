"""The English and Chinese verbs by which an unmarked tool is judged. `toolbox.wording` has the rule."""

from tooldeck.config.entry import Effect


def words(text: str) -> frozenset[str]:
    """Return the words of a text, as a set."""
    return frozenset(text.split())


# What follows one of these is its object, even if it looks like a verb: `get_delete_status`.
GETS = words("get describe retrieve 获取 查询 查看 列出 读取 查找 检索")
_READS = GETS | words("""
    list read search find fetch query lookup show view count inspect browse explain compare summarize summarise
    analyze analyse preview peek grep ls whoami geocode 搜索 浏览 显示 统计 列举 预览 分析
""")
ADDS = words("""
    create add append insert send post reply comment upload submit notify invite register
    创建 新建 添加 新增 追加 插入 发送 回复 评论 上传 提交 通知 邀请 注册
""")
_CHANGES = words("""
    write update edit modify change set put patch upsert save store record log move rename copy duplicate clone fork
    mark flag tag label star pin assign attach link share forward publish schedule reschedule book reserve order place
    make new init initialize setup install configure enable disable activate deactivate toggle switch start stop restart
    pause resume retry trigger launch deploy apply approve reject accept decline confirm complete finish close reopen
    archive unarchive restore undo import sync refresh renew rotate regenerate rebuild reindex commit push pull merge
    checkout checkin checkoff stash lock unlock grant subscribe unsubscribe follow unfollow join leave login logout
    signin signout signup click press tap type fill drag swipe increment decrement enqueue dequeue pop consume claim
    acquire acknowledge manage transition vote unassign unlink untag unpin detach block unblock mute sort reorder scale
    写入 更新 编辑 修改 更改 设置 保存 存储 移动 重命名 复制 标记 分配 分享 转发 发布 预订 预约 下单 安装 启用 禁用 切换
    启动 停止 重启 暂停 部署 审批 批准 拒绝 确认 关闭 归档 恢复 导入 同步 刷新 合并 锁定 解锁 订阅 登录 点击 填写 领取
""")
_DESTROYS = words("""
    delete del remove rm rmdir drop destroy erase wipe purge prune truncate clear flush reset revert rollback discard
    trash overwrite replace uninstall kill terminate shutdown reboot revoke cancel ban force cleanup teardown forget
    transfer pay refund charge withdraw buy sell purchase bash shell powershell
    删除 删掉 移除 清空 清除 清理 销毁 抹除 重置 回滚 撤销 覆盖 替换 卸载 终止 杀死 关机 注销 取消 封禁 格式化
    转账 汇款 支付 付款 退款 扣款 提现 购买 买入 卖出
""")
RUNS = words("run execute exec eval evaluate invoke spawn 执行 运行")
# These may or may not change anything. They are listed so that `generate_list` is not taken for a list.
_UNCLEAR = RUNS | words("""
    generate convert export download open load check verify validate resolve process build render format select use
    navigate take handle call request print 生成 转换 导出 下载 打开 检查 处理
""")

_BY_EFFECT: dict[Effect, frozenset[str]] = {
    "read": _READS,
    "unknown": _UNCLEAR,
    "write": ADDS | _CHANGES,
    "destructive": _DESTROYS,
}
EFFECTS = {verb: effect for effect, verbs in _BY_EFFECT.items() for verb in verbs}

# Verbs that are as often the name of a thing: `get_order`, `list_merge_requests`, `refund_list`.
ALSO_NOUNS = words("""
    post reply comment register change set patch store record log copy duplicate clone fork flag tag label star pin link
    share forward schedule book order place new setup start stop trigger launch deploy complete close archive import
    sync commit push pull merge checkout checkin stash lock grant login click press type pop claim transition vote block
    sort scale trash force ban transfer pay refund charge buy sell purchase bash shell powershell run export download
    open load check process build format call request
    回复 评论 提交 通知 设置 存储 移动 标记 预订 预约 审批 登录 转账 汇款 支付 付款 退款 扣款 提现 购买 运行
""")

# A verb of the first kind is destructive when its object is of the second.
DESTRUCTIVE_PAIRS = (
    (
        RUNS,
        words("""
            command commands cmd shell bash terminal script code python javascript js sql query statement program
            migration trade order transaction payment 命令 脚本 代码 语句
        """),
    ),
    (words("start send launch 发送"), words("command commands process shell terminal 命令")),
    (words("send make create submit move"), words("money funds payment transfer refund payout transaction")),
)
